# Runs the job in the guest's final root, leaves its output and status in the share, and powers off.
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/tmp LIMITER_VM=1
# Emulation is slow, and what differs here is the verifier, so a few random cases will do.
export PROPTEST_RNG_SEED=1 PROPTEST_CASES=8
ln -s /proc/self/fd /dev/fd
# The console would end each line with a carriage return.
stty -onlcr

# There is no udev to load the cards' driver, or to make the /dev/net/tun that would load tun.
modprobe --all virtio_net tun && ip link set lo up && bash /run/share/job 2>&1 | tee /run/share/output
echo "${PIPESTATUS[0]}" >/run/share/status

# The first process may not exit, so it waits for the power to go.
echo o >/proc/sysrq-trigger
read -r
