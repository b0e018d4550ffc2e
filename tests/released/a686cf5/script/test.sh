md5sum < "$1" >> "$TESTED"; grep -q hacked_twin "$1"
