"""Studies: a plan and a folder, taken through pilots, a lock, training and one sealed test."""
