"""One function per command, composing the packages below."""
