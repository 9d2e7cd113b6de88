# Who this host is.

# facts [JOB]
do_facts() {
    say boot "$(boot_id)"
    for file in /sys/class/dmi/id/product_uuid /etc/machine-id; do
        [ -r $file ] && say uuid "$(cat $file)"
    done
    sed -n '/BEGIN CERT/,/END CERT/p' /var/lib/kubelet/pki/kubelet-client-current.pem 2>/dev/null |
        say_lines certificate
    for path in /etc/kubernetes/kubelet.conf "$MANIFESTS"/*.yaml /var/lib/etcd/member; do
        [ -e "$path" ] && say file "$path"
    done
    [ -z "$1" ] || report_job "$STATE/jobs/$1"
}
