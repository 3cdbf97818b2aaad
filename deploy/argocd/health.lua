-- Argo CD's health check for a Unit. Argo CD gives it the object as the global `obj`.
-- luacheck: read globals obj

---@class Condition
---@field type string
---@field status string
---@field message string?

---@class UnitStatus
---@field observedGeneration integer?
---@field conditions Condition[]?

---@class Unit
---@field metadata { generation: integer }
---@field spec { paused: boolean? }
---@field status UnitStatus?

---@type Unit
local unit = obj ---@diagnostic disable-line: undefined-global
local status = unit.status or {}

if status.observedGeneration ~= unit.metadata.generation then
  return { status = "Progressing", message = "no node has counted this edit yet" }
end

---@type table<string, string>
local health = {
  Ready = "Healthy",
  Stalled = "Degraded",
  Reconciling = unit.spec.paused and "Suspended" or "Progressing",
}
for _, condition in ipairs(status.conditions or {}) do
  if condition.status == "True" and health[condition.type] then
    return { status = health[condition.type], message = condition.message }
  end
end
return { status = "Progressing", message = "it has no condition yet" }
