//! The container image, under podman, with the capabilities and mounts that the manual and the DaemonSet give.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use limiter_testbed::{MainJob, Process, Sandbox, wait_until};
use serde::Deserialize;
use serde_json::Value;

use crate::host;

/// Its storage is in the sandbox's own `/var/lib`, so nothing stays on this machine.
const PODMAN: &str =
    "--runtime runc --storage-driver vfs --cgroup-manager cgroupfs --events-backend none";

/// podman's own limits are above those of some machines, and need a cgroup controller that others lack.
const LIMITS: &str = "--ulimit nofile=1024:4096 --ulimit nproc=4096:4096 --pids-limit 0";

pub fn run(binary: &Path) -> Result<()> {
    println!("the image, as the manual runs it: {}", run_with(binary, &in_manual()?, "")?);
    let pin = "pin = '/sys/fs/bpf/limiter'\n";
    println!("the image, as the DaemonSet runs it: {}", run_with(binary, &in_daemonset()?, pin)?);
    Ok(())
}

/// `arguments` follow `podman run`. `more` goes at the top of the configuration.
fn run_with(binary: &Path, arguments: &str, more: &str) -> Result<String> {
    let job = MainJob::new()?;
    let sandbox = Sandbox::new(binary, job.server())?;
    for folder in ["/run/image", "/run/config", "/run/empty", "/var/lib/limiter"] {
        fs::create_dir(sandbox.host_path(folder))?;
    }
    fs::copy(binary, sandbox.host_path("/run/image/limiter-agent"))?;
    fs::copy(
        host::workspace().join("packaging/Dockerfile"),
        sandbox.host_path("/run/image/Dockerfile"),
    )?;
    sandbox.write("/run/config/limiter.toml", format!("{more}{}", MainJob::CONFIG))?;
    sandbox.exec("/bin/mount", "-t bpf bpf /sys/fs/bpf")?;
    sandbox.exec("/bin/mount", "-t cgroup2 cgroup2 /sys/fs/cgroup")?;
    let podman = |args: &str| sandbox.command_for("/usr/bin/podman", &format!("{PODMAN} {args}"));
    Process::spawn(podman("build --network host --tag limiter /run/image"))?.wait()?.success()?;
    // The "host" whose network it shares is the job's namespace.
    let group = format!("limiter-{}", std::process::id());
    let said = job.run(podman(&format!("run --rm {LIMITS} --cgroup-parent /{group} {arguments}")));
    // podman leaves its own cgroup behind, once its helper has ended.
    let remove = format!("/sys/fs/cgroup -depth -type d -path /sys/fs/cgroup/{group}* -delete");
    wait_until("podman's cgroup to be removed", || {
        Ok(sandbox.exec("/usr/bin/find", &remove).is_ok())
    })?;
    said
}

fn in_manual() -> Result<String> {
    let manual = fs::read_to_string(host::workspace().join("docs/deploy.md"))?.replace("\\\n", "");
    let line = manual
        .lines()
        .find_map(|line| line.strip_prefix("sudo podman run "))
        .context("no `podman run`")?;
    Ok(line.replace("-v /etc/limiter:", "-v /run/config:"))
}

fn in_daemonset() -> Result<String> {
    let text = fs::read_to_string(host::workspace().join("packaging/daemonset.yaml"))?;
    let daemonset = Value::deserialize(
        serde_yaml_ng::Deserializer::from_str(&text).last().context("it is empty")?,
    )?;
    let pod = &daemonset["spec"]["template"]["spec"];
    let (container, security) = (&pod["containers"][0], &pod["containers"][0]["securityContext"]);
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();

    let switches = [
        (pod["hostNetwork"] == true, "--network host"),
        (security["readOnlyRootFilesystem"] == true, "--read-only --read-only-tmpfs=false"),
        (security["allowPrivilegeEscalation"] == false, "--security-opt no-new-privileges"),
        (security["appArmorProfile"]["type"] == "Unconfined", "--security-opt apparmor=unconfined"),
        (security["seccompProfile"]["type"] == "Unconfined", "--security-opt seccomp=unconfined"),
    ];
    let mut words: Vec<_> =
        switches.into_iter().filter(|(is_on, _)| *is_on).map(|(_, flag)| flag.to_owned()).collect();
    for change in ["drop", "add"] {
        words.extend(
            list(&security["capabilities"][change])
                .iter()
                .map(|name| format!("--cap-{change} {}", text(name))),
        );
    }
    for mount in list(&container["volumeMounts"]) {
        let volumes = list(&pod["volumes"]);
        let volume = volumes
            .iter()
            .find(|volume| volume["name"] == mount["name"])
            .context("no such volume")?;
        let source = match volume["hostPath"]["path"].as_str() {
            Some(path) => path,
            None if volume["configMap"].is_object() => "/run/config",
            None => "/run/empty",
        };
        let access = if mount["readOnly"] == true { "ro" } else { "rw" };
        words.push(format!("-v {source}:{}:{access}", text(&mount["mountPath"])));
    }
    words.push("limiter".to_owned());
    words.extend(list(&container["command"]).iter().map(text));
    Ok(words.join(" "))
}
