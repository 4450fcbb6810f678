"""Times prediction and training at full size, against the reference's way of doing them."""
