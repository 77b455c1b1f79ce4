"""Scoring the sensors whose rate does not suit the site's automatic window at a window of their own.

Each such window has a *tier*: another `WindowDetector`, which gets a copy of those sensors' readings. The site's own
still counts the readings and reports silences, but treats their series as context. So each fault is reported only once.
"""
