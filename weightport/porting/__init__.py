"""From any checkpoint into the user's module, through known layouts or a draft. It imports no torch."""
