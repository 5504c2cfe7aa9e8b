// Each invocation has a job of its own.

const TOGETHER = false;
const member = 0u;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u, @builtin(local_invocation_index) within: u32) {
    let job = group_number(group, groups) * WORKGROUP + within;
    if job < params.jobs {
        run(job);
    }
}
