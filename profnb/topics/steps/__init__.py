"""What are the steps, and where does their time go?"""
