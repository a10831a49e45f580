"""OpenAI's API, translated into Longtalk's turns."""
