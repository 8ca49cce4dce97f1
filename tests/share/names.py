"""What hostile captures hold."""

MARKUP = '</script><img src=x onerror=alert(1)><a href="x">$a$%{y}'
PRIVATE = ("private-", "198.51", "100.77")
