"""Code for one vendor or framework, a folder each. `api` says what a platform defines, and `registry` lists them."""
