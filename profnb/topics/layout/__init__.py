"""Who are the ranks, and how do they divide the job?"""
