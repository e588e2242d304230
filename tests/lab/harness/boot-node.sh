# Process 1 of a lab node. Every mount here is private to the node.
name=$1 disk=$2 shared=$3 standin=$4 cgroup=$5
shift 5

hostname "$name"
mount -t tmpfs -o mode=755 tmpfs /run
# With a shared /dev/shm, vLLM takes two nodes for one and hangs.
mount -t tmpfs tmpfs /dev/shm

# A new sysfs shows this node's interfaces, but comes without the cgroup mounts that dockerd needs.
mkdir /run/cgroup /run/sshd /run/standin
mount --rbind /sys/fs/cgroup /run/cgroup
mount -t sysfs sysfs /sys
mount --move /run/cgroup /sys/fs/cgroup

cat /proc/sys/kernel/random/uuid > /run/boot_id
mount --bind /run/boot_id /proc/sys/kernel/random/boot_id
mount -t overlay -o "lowerdir=/etc,upperdir=$disk/etc,workdir=$disk/etc.work" overlay /etc
cp -r "$standin/bin" "$standin/engine" /run/standin
chmod -R a+rX /run/standin
mount -t tmpfs -o mode=755 tmpfs /opt
mount --bind "$shared" /mnt
mount --bind "$disk/bin" /usr/local/bin
for folder in home root tmp; do mount --bind "$disk/$folder" "/$folder"; done
mount --make-rshared /
cd /

/usr/sbin/sshd -D -e -f "$disk/sshd_config" &
# As systemd would, it starts Docker again when a test has stopped it.
while dockerd --data-root "$disk/docker" --bridge=none --iptables=false \
    --ip-forward=false --ip-masq=false --exec-opt native.cgroupdriver=cgroupfs --cgroup-parent="/$cgroup" "$@"
do :; done &
read -r
