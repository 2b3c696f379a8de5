"""Pure losses, and the stages that a system makes of them."""
