# A Ray cluster on a lab's own machines. Fill in the lines marked CHANGE, and run this from the project's
# folder: ray up ray_cluster_lab.yaml
# Each machine needs sshd, rsync, and the same python3 (3.11 or newer, with venv). See docs/guides/ray-clusters.md.
cluster_name: instaparam-lab

provider:
  type: local
  head_ip: head.example  # CHANGE
  worker_ips: [worker-1.example, worker-2.example]  # CHANGE

auth:
  ssh_user: researcher  # CHANGE
  ssh_private_key: ~/.ssh/instaparam  # CHANGE: a key made for this cluster, since the head gets a copy

# `ray up` copies ~/.ray/auth_token from this machine to each node, and makes one if there is none.
auth_mode: token

# From here on, this file is the same as ray_cluster.yaml.

# Nodes install only the dependencies. The project and your method travel with each sweep.
file_mounts:
  ~/instaparam/pyproject.toml: pyproject.toml
  ~/instaparam/constraints.txt: constraints.txt

setup_commands:
  # The lock is for machines that share a home folder.
  - >-
    cd ~/instaparam && exec 9>>.lock && flock 9
    && (test -x venv/bin/pip || python3 -m venv venv)
    && venv/bin/python -c "import tomllib;
    print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > requirements.txt
    && venv/bin/pip install --quiet --requirement requirements.txt --constraint constraints.txt
  # `ray down` and `ray exec` look for Ray on a login shell's path.
  - grep -qs instaparam/venv ~/.bashrc || echo '. ~/instaparam/venv/bin/activate' >> ~/.bashrc

head_start_ray_commands:
  - . ~/instaparam/venv/bin/activate && ray stop
  # Under the second autoscaler, which `ray up` would choose, a lab's workers never join.
  # The dashboard takes jobs, so it listens only on loopback: `ray dashboard` tunnels to it.
  - >-
    . ~/instaparam/venv/bin/activate; ulimit -n 65536;
    RAY_enable_autoscaler_v2=0 ray start --head --port 6379 --dashboard-host 127.0.0.1 --disable-usage-stats
    --autoscaling-config ~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - . ~/instaparam/venv/bin/activate && ray stop
  - >-
    . ~/instaparam/venv/bin/activate; ulimit -n 65536;
    ray start --address $RAY_HEAD_IP:6379 --disable-usage-stats
