# What the jobs of one operation have printed. It goes to a user's terminal, and nowhere else.

# output OPERATION BYTES: INPUT says how far each job has been read. Of the others, it gives the
# last BYTES. One answer has 40 kB at most.
do_output() {
    room=40000
    # shellcheck disable=SC2045
    for file in $(ls -tr "$STATE/jobs/$1"-*/run 2>/dev/null); do
        job=$(dirname "$file")
        [ -e "$job/log" ] && [ "$room" -gt 0 ] || continue
        size=$(wc -c <"$job/log")
        from=$(printf '%s\n' "$INPUT" | awk -v job="${job##*/}" '$1 == job {print $2}')
        from=${from:-$((size > $2 ? size - $2 : 0))}
        more=$((size - from < room ? size - from : room))
        [ "$more" -gt 0 ] || continue
        room=$((room - more))
        say output "${job##*/} $from $(tail -c "+$((from + 1))" "$job/log" | head -c "$more" | base64 | tr -d '\n')"
    done
}
