rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: a guardian that stops, and a host that vanishes
    interval: 1m
    input_series:
      - {series: 'fm_guardian_last_pass_timestamp_seconds{instance="well"}', values: 0+60x60}
      - {series: 'fm_guardian_last_pass_timestamp_seconds{instance="stuck"}', values: 0+60x10 600x50}
      - {series: 'fm_guardian_last_pass_timestamp_seconds{instance="down"}', values: 0+60x10 stale}
    alert_rule_test:
      - {eval_time: 14m, alertname: GuardianSilent, exp_alerts: []}
      - eval_time: 40m
        alertname: GuardianSilent
        exp_alerts:
          - exp_labels: {severity: critical, instance: stuck}
            exp_annotations: {summary: fm-guardian on stuck has finished no pass for 5 minutes}
          - exp_labels: {severity: critical, instance: down}
            exp_annotations: {summary: fm-guardian on down has finished no pass for 5 minutes}

  - name: dead and lapsed homes, unless paused
    interval: 1m
    input_series:
      - {series: 'fm_guardian_home_class{instance="a",home="/dead",class="dead"}', values: 0 0 1x60}
      - {series: 'fm_guardian_home_paused{instance="a",home="/dead"}', values: 0x60}
      - {series: 'fm_guardian_home_class{instance="a",home="/paused",class="dead"}', values: 1x60}
      - {series: 'fm_guardian_home_paused{instance="a",home="/paused"}', values: 1x60}
      - {series: 'fm_guardian_home_class{instance="a",home="/slow",class="lapsed"}', values: 1x60}
    alert_rule_test:
      - {eval_time: 1m, alertname: HomeDead, exp_alerts: []}
      - eval_time: 2m
        alertname: HomeDead
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, home: /dead, class: dead}
            exp_annotations: {summary: /dead on a has work and no session}
      - {eval_time: 29m, alertname: HomeLapsed, exp_alerts: []}
      - eval_time: 31m
        alertname: HomeLapsed
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, home: /slow, class: lapsed}
            exp_annotations: {summary: /slow on a has been unsupervised for 30 minutes}

  - name: alarms that reach nobody
    interval: 1m
    input_series:
      - {series: 'fm_guardian_alarms_reaching_nobody{instance="a"}', values: 0 1 0}
    alert_rule_test:
      - eval_time: 1m
        alertname: AlarmsReachNobody
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: No alarm channel of fm-guardian on a works}
      - {eval_time: 2m, alertname: AlarmsReachNobody, exp_alerts: []}

  - name: agents that stay stopped, unless paused or at a limit
    interval: 1m
    input_series:
      - {series: 'fm_guardian_agent_state{instance="a",agent="api",state="asking"}', values: 1x60}
      - {series: 'fm_guardian_agent_paused{instance="a",agent="api"}', values: 0x60}
      - {series: 'fm_guardian_agent_state{instance="a",agent="answered",state="asking"}', values: 1x10 0x50}
      - {series: 'fm_guardian_agent_state{instance="a",agent="waits",state="limited"}', values: 1x60}
      - {series: 'fm_guardian_agent_state{instance="a",agent="paused",state="crashed"}', values: 1x60}
      - {series: 'fm_guardian_agent_paused{instance="a",agent="paused"}', values: 1x60}
    alert_rule_test:
      - {eval_time: 29m, alertname: AgentStopped, exp_alerts: []}
      - eval_time: 31m
        alertname: AgentStopped
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, agent: api, state: asking}
            exp_annotations: {summary: api on a has had the state asking for 30 minutes}

  - name: a monitor that stays down
    interval: 1m
    input_series:
      - {series: 'fm_guardian_monitor_up{instance="down"}', values: 1 0x20}
      - {series: 'fm_guardian_monitor_up{instance="restarted"}', values: 1 0 1x20}
    alert_rule_test:
      - eval_time: 10m
        alertname: MonitorDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: down}
            exp_annotations: {summary: "No agent on down is watched: the monitor of fm-guardian is down"}
