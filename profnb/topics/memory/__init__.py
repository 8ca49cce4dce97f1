"""What holds the memory?"""
