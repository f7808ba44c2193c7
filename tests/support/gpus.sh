#!/bin/sh
echo '{"name": "gpu", "addresses": ["0", "1", "2", "3"]}'
