"""What runs inside each compared process.

It may run under another interpreter, where flowmigrate is not installed: it imports only the standard library,
NumPy and the framework that the script uses, and needs no more than Python 3.9.
"""
