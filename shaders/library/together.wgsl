// The members of a workgroup share one job. All of them must reach each barrier, so the way there may depend on the job
// and never on `member`.

const TOGETHER = true;
var<private> member: u32;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u, @builtin(local_invocation_index) within: u32) {
    member = within;
    let job = group_number(group, groups);
    if job < params.jobs {
        run(job);
    }
}
