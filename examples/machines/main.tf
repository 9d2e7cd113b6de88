variable "machines" {
  description = "Kept by opentofu.py in machines.auto.tfvars.json. The template is JSON text."
  type = map(object({
    role     = string
    version  = optional(string, "")
    zone     = optional(string, "")
    template = optional(string, "{}")
  }))
}

# Keyed by name. With count, removing one machine would shift, and so replace, all later ones.
module "machine" {
  source   = "./machine"
  for_each = var.machines

  name = each.key
  spec = merge(each.value, { template = jsondecode(each.value.template) })
}
