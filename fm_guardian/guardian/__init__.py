"""The pass: observe, classify, plan, act."""
