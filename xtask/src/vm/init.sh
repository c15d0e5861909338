#!/busybox sh
# The guest's first process. If it fails, the kernel panics and QEMU exits.
set -e
/busybox mkdir -p /host /changes /guest
. /settings

for module in /modules/*; do
    /busybox insmod "$module"
done

# The host's files are read-only, and so is the system among them. A layer in memory makes room for mount points that it lacks.
over_9p=trans=virtio,version=9p2000.L,msize=512000
/busybox mount -t 9p -o "$over_9p,ro,cache=loose" host /host
/busybox mount -t tmpfs tmpfs /changes
/busybox mkdir /changes/upper /changes/work
/busybox mount -t overlay -o "lowerdir=/host$SYSTEM,upperdir=/changes/upper,workdir=/changes/work" root /guest

# Takes the guest's path, then mount's other arguments.
mount_at() {
    place=/guest$1
    shift
    /busybox mkdir -p "$place"
    /busybox mount "$@" "$place"
}
mount_at /proc -t proc proc
mount_at /sys -t sysfs sysfs
mount_at /sys/fs/bpf -t bpf bpf
mount_at /dev -t devtmpfs devtmpfs
for folder in /tmp /run /var/lib; do
    mount_at $folder -t tmpfs tmpfs
done
mount_at /run/share -t 9p -o "$over_9p" share
mount_at /lib/modules -o bind "/host$MODULES"
# These may be inside a folder that has just been covered.
mount_at "$WORKSPACE" -o bind "/host$WORKSPACE"
mount_at "$TARGET" -o bind "/host$TARGET"

# Not chroot: the kernel must find modprobe in the new root to load modules by itself.
exec /busybox switch_root /guest /bin/bash /run/share/session
