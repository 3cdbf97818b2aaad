#!/bin/sh
# Usage: stand-in NAME once|stay FILE...
# Notes what its files say, and fails if one says BAD. /run/chaos/starts gets a line for each start.
name=$1 life=$2 seen=${STAMP:-}
shift 2
for file in "$@" "/etc/$name.d"/*; do
    [ -f "$file" ] && read -r line <"$file" && seen="$seen $line"
done
echo "$name $$ $seen" >>/run/chaos/starts
case $seen in *BAD*)
    # A program that complains may quote its Secret.
    cat "/etc/chaos/$name/Secret" 2>&-
    exit 1
    ;;
esac
[ "$life" = once ] || exec sleep infinity
