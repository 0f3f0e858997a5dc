# promtool test rules rules-test.yml
rule_files:
  - recording.yml
  - alerts.yml

tests:
  - name: one finding is one alert that names its device, whatever its routes; a note is none
    interval: 1m
    input_series:
      - series: hostcheck_device_finding{instance="a", job="hostcheck", rule="rdma-port-down", severity="critical", scope="node", device="mlx5_1"}
        values: 1x10
      - series: hostcheck_device_finding{instance="a", job="node", rule="rdma-port-down", severity="critical", scope="node", device="mlx5_1"}
        values: 1x10
      - series: hostcheck_device_finding{instance="b", rule="roce-mtu", severity="warning", scope="config", device="mlx5_2"}
        values: 1x10
      - series: hostcheck_device_finding{instance="c", rule="roce-mtu", severity="info", scope="config", device="mlx5_2"}
        values: 1x10
    alert_rule_test:
      - alertname: HostcheckCritical
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: a, rule: rdma-port-down, severity: critical, scope: node, device: mlx5_1, role: source, cause: a rdma-port-down}
            exp_annotations:
              job_id: ""
              summary: "a: rdma-port-down on mlx5_1"
              description: &look "On the host, `hostcheck run` shows the evidence, and `hostcheck fix` prints the fixes."
      - alertname: HostcheckWarning
        eval_time: 2m
      - alertname: HostcheckWarning
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: b, rule: roce-mtu, severity: warning, scope: config, device: mlx5_2, role: source, cause: b roce-mtu}
            exp_annotations: {summary: "b: roce-mtu on mlx5_2", job_id: "", description: *look}

  - name: an alarm outlives its exporter, and ends with a repair or a pause
    interval: 1m
    input_series:
      - {series: 'hostcheck_alarm_info{instance="dead", rule="gpu-errors", severity="critical", scope="node", device="GPU1", role="source", summary="GPU1: Xid 48", job_id="slurm:7"}', values: 1 1 stale}
      - {series: 'hostcheck_status{instance="dead"}', values: 2 2 stale}
      - {series: 'hostcheck_paused{instance="dead"}', values: 0 0 stale}
      - {series: 'hostcheck_alarm_info{instance="repaired", rule="gpu-errors", severity="critical", role="source"}', values: 1 1 stale}
      - {series: 'hostcheck_status{instance="repaired"}', values: 2 2 0x120}
      - {series: 'hostcheck_paused{instance="repaired"}', values: 0x122}
      - {series: 'hostcheck_alarm_info{instance="paused", rule="gpu-errors", severity="critical", role="source"}', values: 1 1 stale}
      - {series: 'hostcheck_status{instance="paused"}', values: 2 2 stale}
      - {series: 'hostcheck_paused{instance="paused"}', values: 0 0 1 stale}
    alert_rule_test:
      - alertname: HostcheckCritical
        eval_time: 2h
        exp_alerts:
          - exp_labels: {instance: dead, rule: gpu-errors, severity: critical, scope: node, device: GPU1, role: source, cause: dead gpu-errors}
            exp_annotations: {summary: "dead: GPU1: Xid 48", job_id: "slurm:7", description: *look}

  - name: a critical alarm that dips to a warning stays one alert, and becomes a warning if that lasts
    interval: 1m
    input_series:
      - {series: 'hostcheck_device_finding{instance="a", rule="pfc-storm", severity="critical", scope="node", device="mlx5_1"}', values: 1x5 stale}
      - {series: 'hostcheck_device_finding{instance="a", rule="pfc-storm", severity="warning", scope="node", device="mlx5_1"}', values: _x6 1x20}
    promql_expr_test:
      - expr: count by (severity, alertstate) (ALERTS)
        eval_time: 7m
        exp_samples: [{labels: '{severity="critical", alertstate="firing"}', value: 1}]
      - expr: count by (severity, alertstate) (ALERTS)
        eval_time: 25m
        exp_samples: [{labels: '{severity="warning", alertstate="firing"}', value: 1}]

  - name: a source explains no victim that it is too weak for, that it does not reach, or that comes long after it
    interval: 1m
    input_series:
      - {series: 'hostcheck_alarm_link{instance="a", rule="pfc-storm", role="source", link="leaf-1"}', values: 0.1x40}
      - {series: 'hostcheck_alarm_link{instance="b", rule="pfc-storm", role="source", link="leaf-2"}', values: 0.7x5 stale}
      - {series: 'hostcheck_alarm_link{instance="near", cause="network", role="victim", link="leaf-1"}', values: 0.02x40}
      - {series: 'hostcheck_alarm_link{instance="hard-hit", cause="network", role="victim", link="leaf-1"}', values: 0.18x40}
      - {series: 'hostcheck_alarm_link{instance="far", cause="network", role="victim", link="leaf-9"}', values: 0.02x40}
      - {series: 'hostcheck_alarm_link{instance="late", cause="network", role="victim", link="leaf-2"}', values: _x20 0.02x20}
    promql_expr_test:
      - expr: alarm:hostcheck_explained:group
        eval_time: 30m
        exp_samples:
          - {labels: 'alarm:hostcheck_explained:group{instance="near", cause="network", source="a pfc-storm"}', value: 1}

  - name: a host that cannot be seen in full alerts, unless its other route sees all of it
    interval: 1m
    input_series:
      - {series: 'hostcheck_coverage{instance="blind", coverage="full"}', values: 0x20}
      - {series: 'hostcheck_coverage{instance="booting", coverage="full"}', values: 0x5 1x15}
      - {series: 'hostcheck_coverage{instance="both", job="node", coverage="full"}', values: 1x20}
      - {series: 'hostcheck_coverage{instance="both", job="hostcheck", coverage="full"}', values: 0x20}
    alert_rule_test:
      - alertname: HostcheckCoveragePartial
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: blind, severity: warning}
            exp_annotations:
              summary: "blind: hostcheck cannot see all of the host, so a fault may go unreported"
              description: "On the host, `hostcheck run` says what was not seen, and why."

  - name: an agent that is down or a textfile that is gone is silent, unless it was paused
    interval: 1m
    input_series:
      - {series: 'up{instance="down", job="hostcheck"}', values: 0x30}
      - {series: 'hostcheck_paused{instance="gone", job="node"}', values: 0 0 stale}
      - {series: 'hostcheck_paused{instance="well", job="node"}', values: 0x30}
      - {series: 'up{instance="paused", job="hostcheck"}', values: 1 1 0x28}
      - {series: 'hostcheck_paused{instance="paused", job="hostcheck"}', values: 0 1 stale}
    alert_rule_test:
      - alertname: HostcheckSilent
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: down, severity: warning}
            exp_annotations: {summary: "down: no metrics from hostcheck"}
          - exp_labels: {instance: gone, severity: warning}
            exp_annotations: {summary: "gone: no metrics from hostcheck"}

  - name: a stopped timer and a hung daemon are stale; a paused or slow-paced daemon is not
    interval: 1m
    input_series:
      - {series: 'hostcheck_last_run_timestamp_seconds{instance="stopped"}', values: 0x30}
      - {series: 'hostcheck_last_run_timestamp_seconds{instance="well"}', values: 0+60x30}
      - {series: 'hostcheck_stale{instance="hung"}', values: 1x30}
      - {series: 'hostcheck_last_run_timestamp_seconds{instance="paused"}', values: 0x30}
      - {series: 'hostcheck_paused{instance="paused"}', values: 1x30}
      - {series: 'hostcheck_last_run_timestamp_seconds{instance="hourly"}', values: 0x30}
      - {series: 'hostcheck_stale{instance="hourly"}', values: 0x30}
    alert_rule_test:
      - alertname: HostcheckStale
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: stopped, severity: warning}
            exp_annotations: {summary: "stopped: hostcheck has stopped checking, and its metrics are old"}
          - exp_labels: {instance: hung, severity: warning}
            exp_annotations: {summary: "hung: hostcheck has stopped checking, and its metrics are old"}

  - name: only a rule that used to run alerts when it is skipped, and it goes on alerting
    interval: 1m
    input_series:
      - {series: 'hostcheck_rule_skipped{instance="a", rule="pfc-disabled"}', values: 0x5 1x200}
      - {series: 'hostcheck_rule_skipped{instance="a", rule="ecn-disabled"}', values: 1x205}
    alert_rule_test:
      - alertname: HostcheckRuleSkipped
        eval_time: 20m
      - alertname: HostcheckRuleSkipped
        eval_time: 3h
        exp_alerts:
          - exp_labels: {instance: a, rule: pfc-disabled, severity: warning}
            exp_annotations: {summary: "a: pfc-disabled used to be checked, and is now skipped"}

  - name: a rejected config
    interval: 1m
    input_series:
      - {series: 'hostcheck_config_last_reload_successful{instance="a"}', values: 1 0x10}
      - {series: 'hostcheck_config_last_reload_successful{instance="b"}', values: 1x11}
    alert_rule_test:
      - alertname: HostcheckConfigRejected
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a: hostcheck rejected its new config, and would not start with it"}

  - name: the fleet's views count a host with both routes once
    interval: 1m
    input_series:
      - {series: 'hostcheck_status{instance="a", job="hostcheck"}', values: 2x10}
      - {series: 'hostcheck_status{instance="a", job="node"}', values: 0x10}
      - {series: 'hostcheck_status{instance="b", job="node"}', values: 0x10}
      - {series: 'hostcheck_rule_failed{instance="a", job="hostcheck", rule="roce-mtu"}', values: 1x10}
      - {series: 'hostcheck_rule_failed{instance="a", job="node", rule="roce-mtu"}', values: 1x10}
      - {series: 'hostcheck_rule_skipped{instance="a", job="node", rule="roce-mtu"}', values: 0x10}
      - {series: 'hostcheck_rule_skipped{instance="b", job="node", rule="roce-mtu"}', values: 1x10}
      - {series: 'hostcheck_nic_info{instance="a", nic="mlx5_0", role="fabric", firmware="28.1"}', values: 1x10}
      - {series: 'hostcheck_nic_info{instance="a", nic="mlx5_8", role="other", firmware="26.1"}', values: 1x10}
      - {series: 'hostcheck_port_pause_received_seconds_total{instance="a", nic="mlx5_0", priority="3"}', values: 0+15x10}
    promql_expr_test:
      - expr: status:hostcheck_hosts:count
        eval_time: 10m
        exp_samples:
          - {labels: 'status:hostcheck_hosts:count{status="0"}', value: 1}
          - {labels: 'status:hostcheck_hosts:count{status="2"}', value: 1}
      - expr: rule:hostcheck_failing_hosts:sum
        eval_time: 10m
        exp_samples: [{labels: 'rule:hostcheck_failing_hosts:sum{rule="roce-mtu"}', value: 1}]
      - expr: rule:hostcheck_skipping_hosts:sum
        eval_time: 10m
        exp_samples: [{labels: 'rule:hostcheck_skipping_hosts:sum{rule="roce-mtu"}', value: 1}]
      - expr: firmware:hostcheck_fabric_nics:count
        eval_time: 10m
        exp_samples: [{labels: 'firmware:hostcheck_fabric_nics:count{firmware="28.1"}', value: 1}]
      - expr: round(100 * instance_nic:hostcheck_port_pause_received_seconds:rate10m)
        eval_time: 10m
        exp_samples: [{labels: '{instance="a", nic="mlx5_0"}', value: 25}]

  - name: an error ratio that has grown tenfold in a day alerts; a steady one and a tiny one do not
    interval: 5m
    input_series:
      - {series: 'hostcheck_port_fec_corrected_errors_total{instance="a", nic="grown", port="1"}', values: 0+1e6x300 3e8+1e8x60}
      - {series: 'hostcheck_port_wire_bytes_total{instance="a", nic="grown", port="1"}', values: 0+1.5e13x361}
      - {series: 'hostcheck_port_fec_corrected_errors_total{instance="a", nic="by_rate", port="1"}', values: 0+0x300 0+1e8x60}
      - {series: 'hostcheck_port_rate_bytes_per_second{instance="a", nic="by_rate", port="1", role="fabric"}', values: 5e10x361}
      - {series: 'hostcheck_port_fec_corrected_errors_total{instance="a", nic="steady", port="1"}', values: 0+1e8x361}
      - {series: 'hostcheck_port_wire_bytes_total{instance="a", nic="steady", port="1"}', values: 0+1.5e13x361}
      - {series: 'hostcheck_port_fec_corrected_errors_total{instance="a", nic="tiny", port="1"}', values: 0+1e3x300 3e5+1e5x60}
      - {series: 'hostcheck_port_wire_bytes_total{instance="a", nic="tiny", port="1"}', values: 0+1.5e13x361}
    alert_rule_test:
      - alertname: HostcheckErrorRatioGrowing
        eval_time: 25h
      - alertname: HostcheckErrorRatioGrowing
        eval_time: 28h
        exp_alerts:
          - exp_labels: {instance: a, nic: grown, severity: warning}
            exp_annotations: {summary: "a: the error ratio before FEC on grown has grown tenfold in a day"}
          - exp_labels: {instance: a, nic: by_rate, severity: warning}
            exp_annotations: {summary: "a: the error ratio before FEC on by_rate has grown tenfold in a day"}
