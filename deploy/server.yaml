# Settings of `hone server --config`.
