"""Jobs' stories: what is observed of each job, how that becomes a story, and what is kept."""
