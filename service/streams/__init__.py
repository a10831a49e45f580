"""Running turns, and how any replica cancels or resumes one."""
