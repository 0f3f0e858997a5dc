groups:
  - name: hostcheck-fleet
    rules:
      - record: instance:hostcheck_status:max
        expr: max by (instance) (hostcheck_status)

      - record: status:hostcheck_hosts:count
        expr: count_values("status", instance:hostcheck_status:max)

      - record: instance_device:hostcheck_finding:max
        expr: max by (instance, rule, scope, severity, device) (hostcheck_device_finding)

      # A host that was paused when last heard may be down for its maintenance.
      - record: instance:hostcheck_silent:group
        expr: |
          (
            group by (instance) (up{job="hostcheck"} == 0)
            or
            group by (instance) (last_over_time(hostcheck_paused[1d]) unless hostcheck_paused)
          )
          unless on (instance) last_over_time(hostcheck_paused[1d]) == 1

      - record: rule:hostcheck_failing_hosts:sum
        expr: sum by (rule) (max by (instance, rule) (hostcheck_rule_failed))

      - record: rule:hostcheck_skipping_hosts:sum
        expr: sum by (rule) (max by (instance, rule) (hostcheck_rule_skipped))

      - record: firmware:hostcheck_fabric_nics:count
        expr: count by (firmware) (max by (instance, nic, firmware) (hostcheck_nic_info{role="fabric"}))

      # Ten minutes hold several of the timer's runs.
      - record: instance_nic:hostcheck_port_pause_received_seconds:rate10m
        expr: max by (instance, nic) (rate(hostcheck_port_pause_received_seconds_total[10m]))

      # Two hours hold several of mlxlink's readings. A driver that does not count the wire has its line rate instead.
      - record: instance_nic:hostcheck_port_fec_errors:ratio2h
        expr: |
          max by (instance, nic) (
            rate(hostcheck_port_fec_corrected_errors_total[2h]) / (8 * rate(hostcheck_port_wire_bytes_total[2h]) > 0)
            or
            rate(hostcheck_port_fec_corrected_errors_total[2h])
              / on (instance, job, nic, port) group_left () (8 * hostcheck_port_rate_bytes_per_second)
          )

      # This carries itself forward for a week, which costs far less than looking back over one.
      - record: instance_rule:hostcheck_rule_last_checked:timestamp
        expr: |
          (min by (instance, rule) (hostcheck_rule_skipped) == 0) + time()
          or
          last_over_time(instance_rule:hostcheck_rule_last_checked:timestamp[1h]) > time() - 7 * 86400
