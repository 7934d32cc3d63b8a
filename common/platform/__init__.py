"""All that differs between operating systems. Nothing outside this package asks which one it runs on."""
