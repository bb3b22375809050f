"""Every change that is asked for.

An action authorises, locks, checks, writes and records an audit event in one transaction, and
wakes a worker after the commit. It makes no network call while it holds a lock.
"""
