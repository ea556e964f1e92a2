"""A camera and stages through Micro-Manager. Only `core` imports pymmcore-plus."""
