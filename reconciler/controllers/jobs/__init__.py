"""What the leader does to jobs' own objects, and what it stores about them."""
