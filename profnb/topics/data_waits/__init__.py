"""Where does training wait for data?"""
