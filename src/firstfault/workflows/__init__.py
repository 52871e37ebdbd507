"""The procedures behind the commands, which span platforms. Each folder imports only those after it:

diagnosis, recording, devices, analysis, replay
"""
