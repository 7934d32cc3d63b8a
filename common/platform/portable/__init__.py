"""Types that the Linux and the Windows implementations share."""
