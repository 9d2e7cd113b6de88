#!/bin/sh
# The host step of `offramp upgrade` on k3s. Offramp does the order, the drain and the proof.
#
#   providers:
#     k3s: {upgrade: [./k3s_upgrade.sh, ./downloads]}
#
# The folder holds the k3s program of each version under that version's name, such as v1.34.3+k3s1.
set -eu
program=$1/$OFFRAMP_VERSION
if [ ! -f "$program" ]; then
    echo "{\"message\": \"download k3s $OFFRAMP_VERSION into the folder first\"}"
    exit 1
fi
# A server with embedded etcd and an agent run the same program, as different services.
[ "$OFFRAMP_ROLE" = ControlPlane ] && service=k3s || service=k3s-agent
sum=$(sha256sum <"$program" | cut -d ' ' -f 1)

# A rename replaces the program at once, and only if all of it has arrived. systemd finishes the
# restart even if the connection drops.
ssh -oBatchMode=yes -- "$OFFRAMP_NODE" "sudo -n sh -ec '
    new=\$(command -v k3s || echo /usr/local/bin/k3s).new
    cat >\$new
    echo \"$sum  \$new\" | sha256sum --check --quiet
    chmod 755 \$new
    mv \$new \${new%.new}
    systemctl restart $service'" <"$program"
