# A Ray cluster on AWS: a small head, and up to four spot GPU workers while trials are waiting. Fill in
# the lines marked CHANGE, and run this from the project's folder: ray up ray_cluster.yaml
# docs/guides/ray-clusters.md lists what to create first. The tests check this file, but have never started it.
cluster_name: instaparam

max_workers: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1  # CHANGE
  cache_stopped_nodes: false  # a stopped node's disk is still paid for

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # It drives the sweep and holds the data set. It runs no trials, and is not a spot instance.
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      <<: &every_node
        # CHANGE: Ubuntu 24.04 with NVIDIA's driver. Ray's default image has too old a Python.
        ImageId: ami-00000000000000000
        # CHANGE: a group that admits SSH from your address, and all traffic from its own members.
        # The group that Ray would make admits SSH from anywhere, whatever rules are added to it.
        SecurityGroupIds: [sg-00000000000000000]
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true}
  gpu_worker:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g6.xlarge
      InstanceMarketOptions: {MarketType: spot}
      # Ray makes this profile, which may use S3, but gives it to the head alone. It also lets a node start
      # machines: a profile of your own, with only your bucket, is safer.
      IamInstanceProfile: {Name: ray-autoscaler-v1}
      <<: *every_node

initialization_commands:
  # A new machine runs apt by itself for its first minutes.
  - cloud-init status --wait; sudo apt-get update && sudo apt-get -o DPkg::Lock::Timeout=600 install -y nfs-common python3-venv
  # CHANGE: an EFS file system. Sweeps in /mnt/sweeps are seen by every node, and outlive the cluster.
  - >-
    sudo mkdir -p /mnt/sweeps
    && (mountpoint -q /mnt/sweeps
    || sudo mount -t nfs4 -o nfsvers=4.1,hard,noresvport fs-00000000.efs.us-east-1.amazonaws.com:/ /mnt/sweeps)
    && sudo chown ubuntu /mnt/sweeps

head_setup_commands:
  - ~/instaparam/venv/bin/pip install --quiet boto3  # the autoscaler's

# `ray up` copies ~/.ray/auth_token from this machine to each node, and makes one if there is none.
auth_mode: token

# From here on, this file is the same as ray_cluster_lab.yaml.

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
