"""Chat templates: detect a format by probing, and render prompts."""
