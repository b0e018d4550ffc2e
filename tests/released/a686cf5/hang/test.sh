md5sum < "$1" >> "$TESTED"; ! grep -q math.sin "$1" || sleep 600
