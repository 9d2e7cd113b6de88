# Who this host is.

# facts [JOB]
do_facts() {
    say boot "$(boot_id)"
    say hostname "$(uname -n)"
    say clock "$(date +%s)"
    has_room "$STATE" 1 || say full "$STATE"
    # A kubelet reports the first of these that the host has.
    for file in /sys/class/dmi/id/product_uuid /proc/device-tree/system-id /proc/device-tree/vm,uuid /etc/machine-id; do
        [ -r "$file" ] && say uuid "$(tr -d '\0' <"$file")"
    done
    for file in /var/lib/kubelet/pki/kubelet-client-current.pem /var/lib/k0s/kubelet/pki/kubelet-client-current.pem \
        /var/lib/rancher/*/agent/client-kubelet.crt; do
        [ -r "$file" ] && certificates_in "$file" | say_lines certificate && break
    done
    for path in /etc/kubernetes/kubelet.conf "$MANIFESTS"/*.yaml /var/lib/etcd/member /var/lib/k0s/kubelet.conf \
        /var/lib/k0s/pki/ca.crt /var/lib/rancher/*/server/db /var/lib/rancher/*/agent/kubelet.kubeconfig; do
        [ -e "$path" ] && say file "$path"
    done
    [ -z "$1" ] || report_job "$STATE/jobs/$1"
}

# free-space: of the file system that holds the data of the etcd that runs here, in KiB.
do_free_space() {
    for pid in $(pids_of etcd); do
        for link in "/proc/$pid/fd"/*; do
            case $(readlink "$link") in */member/snap/db) say free "$(($(stat -fc '%a * %S' "$link") / 1024))" ;; esac
        done
    done
}

# The file may hold a key too.
certificates_in() { sed -n '/BEGIN CERT/,/END CERT/p' "$1"; }

# say_etcd_keys CA CERTIFICATE KEY
say_etcd_keys() {
    [ -r "$3" ] || fail "it has no $3"
    say_lines ca <"$1" && say_lines cert <"$2" && say_lines key <"$3"
}
