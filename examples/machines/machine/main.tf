variable "name" {
  type = string
}

variable "spec" {
  type = any
}

# Stands for a virtual machine that joins the cluster as var.name when it first boots.
resource "terraform_data" "machine" {
  input            = var.name
  triggers_replace = var.spec
}
