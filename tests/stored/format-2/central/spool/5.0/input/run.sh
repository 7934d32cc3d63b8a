#!/bin/sh
cat input.txt
