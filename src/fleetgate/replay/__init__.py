"""Plays a recorded acceptance episode again, and keeps what an onlooker from above would see."""
