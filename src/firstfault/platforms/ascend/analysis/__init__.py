"""Huawei's procedure for an AI Core error, a module for each step."""
