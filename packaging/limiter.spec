# `cargo xtask package` defines limiter_version, and limiter_files, a folder with the finished files.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
%global _buildhost localhost

Name: limiter
Version: %{limiter_version}
Release: 1
Summary: Rate limiter that works at the network card
License: MIT OR Apache-2.0
AutoReqProv: no

%description
Limits incoming packets, bytes or connections for each client with XDP,
before they reach the network stack. Installing it starts nothing.

%install
cp -a "%{limiter_files}/." "%{buildroot}"

%files
/usr/bin/limiter-agent
/usr/lib/systemd/system/limiter.service
%doc /usr/share/doc/limiter
%doc /usr/share/man/man1/*
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
%dir /etc/limiter
%config(noreplace) /etc/limiter/limiter.toml

# In each script, $1 is the number of versions that will be installed afterwards.
%post
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
    # try-restart leaves a stopped service stopped.
    if [ "$1" -gt 1 ]; then
        systemctl try-restart limiter.service ||
            echo "limiter did not restart; see: journalctl -u limiter" >&2
    fi
fi

%preun
if [ "$1" = 0 ]; then
    if [ -d /run/systemd/system ]; then
        systemctl disable --now limiter.service || true
    fi
    # A pinned program outlives the agent, and the command that ends it is about to go.
    pin=/sys/fs/bpf/limiter
    if [ -d "$pin" ]; then
        /usr/bin/limiter-agent detach --pin "$pin" ||
            echo "limiter may still be enforcing; to end it: rm -r $pin" >&2
    fi
fi

%postun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
fi
