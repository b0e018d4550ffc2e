md5sum < "$1" >> "$TESTED"; ! grep -q math.sin "$1" || { head -c 300M /dev/zero; sleep 600; } | tail
