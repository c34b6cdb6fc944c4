"""Online schedulers: one pass that sees neither the future nor the true costs."""
