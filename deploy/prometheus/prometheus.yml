# Merge this into your prometheus.yml. A host needs only one of the two jobs.
rule_files:
  - recording.yml
  - alerts.yml

scrape_configs:
  # Hosts that run `hostcheck serve --listen :9817`. The alerts rely on this job's name.
  - job_name: hostcheck
    scrape_interval: 15s
    static_configs:
      - targets: ["gpu-01:9817"]
    # `instance` is the host without the port, so that a host with both jobs counts once.
    relabel_configs: &host_as_instance
      - source_labels: [instance, __address__]
        regex: ';(.+):\d+'
        target_label: instance

  # Hosts where the timer writes node_exporter's textfile.
  - job_name: node
    scrape_interval: 1m
    static_configs:
      - targets: ["gpu-02:9100"]
    relabel_configs: *host_as_instance
