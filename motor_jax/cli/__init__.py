"""The `motor` command. A public function's signature and docstring give its command's options and help."""
