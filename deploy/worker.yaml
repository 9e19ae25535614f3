# Settings of `hone worker --config`.
